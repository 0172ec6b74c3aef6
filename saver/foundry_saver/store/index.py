"""A search by meaning ranks memories by how close the vectors of their texts are to the query's."""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from langchain_core.embeddings import Embeddings
from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from ..client.concurrency import gather
from ..errors import ConfigurationError
from ..format.memories import MemoryRecord, Vector, require_storable


class Index:
    """A checked `IndexConfig`."""

    def __init__(self, config: IndexConfig) -> None:
        if not isinstance(config, dict) or type(config.get("dims")) is not int or config["dims"] < 1:
            raise ConfigurationError("index must be a dict with embed and dims, the length of its vectors.")
        fields = config.get("fields") or ["$"]
        if not isinstance(fields, list | tuple) or not all(isinstance(path, str) for path in fields):
            raise ConfigurationError('The fields of index must be a list of paths, such as ["text"].')
        embed = config.get("embed")
        if not (isinstance(embed, Embeddings | str) or callable(embed)):
            raise ConfigurationError("index needs embed: an Embeddings, a function or a model's name.")
        self.dims = config["dims"]
        self.model = ensure_embeddings(config["embed"])
        # LangChain's classes keep a model's name in one of these. A plain function has none.
        name = getattr(self.model, "model", None) or getattr(self.model, "model_name", None)
        self.model_name = name if isinstance(name, str) else None
        self._fields = fields

    def __deepcopy__(self, memo: object) -> "Index":
        return self  # A model's client often cannot be copied.

    def texts_of(self, record: MemoryRecord) -> list[str]:
        """Return the distinct texts of a memory that are to be embedded."""
        paths = self._fields if record.fields is None else record.fields
        if not paths:
            return []
        value = record.value
        return list(dict.fromkeys(text for path in paths for text in get_text_at_path(value, path)))


class Query(NamedTuple):
    """A query's vector, and the name of the model that made it."""

    vector: Vector
    model: str | None


class Embedder:
    """Calls an index's model where the caller is, since the model's connections belong there.

    For a sync caller it uses the model's sync methods, and never waits.
    """

    def __init__(self, index: Index, *, is_async: bool) -> None:
        self.dims = index.dims
        self._index = index
        self._is_async = is_async

    async def of_queries(self, queries: Sequence[str]) -> dict[str, Query]:
        """Embed each query."""
        model = self._index.model
        if self._is_async:
            vectors = await gather(map(model.aembed_query, queries))
        else:
            vectors = [model.embed_query(query) for query in queries]
        by_text = self._by_text(queries, vectors)
        return {text: Query(vector, self._index.model_name) for text, vector in by_text.items()}

    async def with_vectors(self, records: Sequence[MemoryRecord]) -> list[MemoryRecord]:
        """Return the memories with their vectors, which take one call to the model."""
        texts_of_records = [self._index.texts_of(record) for record in records]
        distinct = list(dict.fromkeys(text for texts in texts_of_records for text in texts))
        by_text = self._by_text(distinct, await self._of_documents(distinct))
        embedded = []
        for record, texts in zip(records, texts_of_records, strict=True):
            vectors = [by_text[text] for text in texts]
            model = self._index.model_name if vectors else None
            embedded.append(require_storable(replace(record, vectors=vectors, model=model)))
        return embedded

    async def _of_documents(self, texts: list[str]) -> list[list[float]]:
        if not texts:
            return []
        if self._is_async:
            return await self._index.model.aembed_documents(list(texts))
        return self._index.model.embed_documents(list(texts))

    def _by_text(self, texts: Sequence[str], vectors: Sequence[Iterable[float]]) -> dict[str, Vector]:
        if len(vectors) != len(texts):
            raise ConfigurationError(
                f"The embedding model gave {len(vectors)} vectors for {len(texts)} texts. "
                "It must give one for each."
            )
        return {text: self._checked(numbers) for text, numbers in zip(texts, vectors, strict=True)}

    def _checked(self, numbers: Iterable[float]) -> Vector:
        """Refuse a vector that would be stored, and then spoil every ranking."""
        vector = array("f", numbers)
        if len(vector) != self.dims:
            raise ConfigurationError(
                f"The embedding model gave a vector of {len(vector)} numbers, but index has "
                f"dims={self.dims}. Correct dims, or use another model."
            )
        if not math.isfinite(sum(vector)):
            raise ConfigurationError("The embedding model gave a vector that holds NaN or an infinity.")
        return vector


def scorer(query: Query) -> Callable[[MemoryRecord], float]:
    """Return a function that gives the greatest cosine similarity of the query and a memory's vectors."""
    import numpy  # It is slow to import, and nothing else needs it.

    numbers = numpy.array(query.vector, dtype=numpy.float64)
    query_norm = math.hypot(*query.vector)

    def cosine(vector: Vector, norm: float) -> float:
        if not norm or not query_norm:
            return 0.0
        return float(numbers.dot(vector)) / (norm * query_norm)

    def score(record: MemoryRecord) -> float:
        _require_same_model(record, query)
        return max(map(cosine, record.vectors, record.norms))

    return score


def _require_same_model(record: MemoryRecord, query: Query) -> None:
    """Refuse to compare the vectors of two models, which would give a ranking that means nothing."""
    if record.dims != len(query.vector):
        raise ConfigurationError(
            f"A memory has vectors of {record.dims} numbers, but index has dims={len(query.vector)}. "
            "Use the model that made them, or call the store's reindex() to embed such memories again."
        )
    if record.model and query.model and record.model != query.model:
        raise ConfigurationError(
            f"A memory has vectors from the model {record.model!r}, but index has {query.model!r}. "
            "Use the model that made them, or call the store's reindex(force=True) to embed all again."
        )
