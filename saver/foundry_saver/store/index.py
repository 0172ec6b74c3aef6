"""A search by meaning ranks memories by how close the vectors of their texts are to the query's."""

import math
import operator
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import replace

from langchain_core.embeddings import Embeddings
from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from ..errors import ConfigurationError
from ..format.memories import MemoryRecord, Vector, require_storable


class Index:
    """An index is a checked `IndexConfig`. It calls the model in the caller's own thread or loop."""

    def __init__(self, config: IndexConfig) -> None:
        if not isinstance(config, dict) or type(config.get("dims")) is not int or config["dims"] < 1:
            raise ConfigurationError("index must be a dict with embed and dims, the length of its vectors.")
        fields = config.get("fields") or ["$"]
        if not isinstance(fields, list | tuple) or not all(isinstance(path, str) for path in fields):
            raise ConfigurationError('The fields of index must be a list of paths, such as ["text"].')
        if not (isinstance(embed := config.get("embed"), Embeddings | str) or callable(embed)):
            raise ConfigurationError("index needs embed: an Embeddings, a function or a model's name.")
        self.dims, self.embeddings, self._fields = config["dims"], ensure_embeddings(config["embed"]), fields

    def __deepcopy__(self, memo: object) -> "Index":
        return self  # A model's client often cannot be copied.

    def embed(self, records: Sequence[MemoryRecord]) -> list[MemoryRecord]:
        """Return the memories with their vectors, which take one call to the model."""
        texts, distinct = self._texts(records)
        vectors = self.embeddings.embed_documents(list(distinct)) if distinct else []
        return self._attach(records, texts, distinct, vectors)

    async def aembed(self, records: Sequence[MemoryRecord]) -> list[MemoryRecord]:
        """Do as `embed` does, through the model's async method."""
        texts, distinct = self._texts(records)
        vectors = await self.embeddings.aembed_documents(list(distinct)) if distinct else []
        return self._attach(records, texts, distinct, vectors)

    def checked(self, numbers: Iterable[float]) -> Vector:
        """Return the model's numbers as a vector, or raise if they cannot be one."""
        vector = array("f", numbers)
        if len(vector) != self.dims:
            raise ConfigurationError(
                f"The embedding model gave a vector of {len(vector)} numbers, but index has "
                f"dims={self.dims}. Correct dims, or use another model."
            )
        if not math.isfinite(sum(vector)):
            raise ConfigurationError("The embedding model gave a vector that holds NaN or an infinity.")
        return vector

    def _texts(self, records: Sequence[MemoryRecord]) -> tuple[list[list[str]], list[str]]:
        """Return the texts of each memory, and all of them without repeats."""
        texts = []
        for record in records:
            paths = self._fields if record.fields is None else record.fields or []
            value = record.value if paths else None
            texts.append(
                list(dict.fromkeys(text for path in paths for text in get_text_at_path(value, path)))
            )
        return texts, list(dict.fromkeys(text for own in texts for text in own))

    def _attach(
        self,
        records: Sequence[MemoryRecord],
        texts: list[list[str]],
        distinct: list[str],
        vectors: Sequence[Iterable[float]],
    ) -> list[MemoryRecord]:
        if len(vectors) != len(distinct):
            raise ConfigurationError(
                f"The embedding model gave {len(vectors)} vectors for {len(distinct)} texts. "
                "It must give one for each."
            )
        by_text = dict(zip(distinct, map(self.checked, vectors), strict=True))
        return [
            require_storable(replace(record, vectors=[by_text[text] for text in own]))
            for record, own in zip(records, texts, strict=True)
        ]


def scores(query: Vector, records: Iterable[MemoryRecord]) -> list[float]:
    """Return, for each memory, the greatest cosine similarity between the query and one of its vectors."""
    numbers, query_norm = list(query), math.hypot(*query)

    def cosine(vector: Vector, norm: float) -> float:
        return sum(map(operator.mul, numbers, vector)) / (norm * query_norm) if norm and query_norm else 0.0

    def score(record: MemoryRecord) -> float:
        if record.dims != len(query):
            raise ConfigurationError(
                f"A memory has vectors of {record.dims} numbers, but index has dims={len(query)}. "
                "Use the model that made them, or call the store's reindex() to embed such memories again."
            )
        return max(map(cosine, record.vectors, record.norms))

    return list(map(score, records))
