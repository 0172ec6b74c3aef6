"""Search by meaning with all-MiniLM-L6-v2. `tox -e embeddings` downloads the model, and runs this."""

import os
from pathlib import Path

import pytest
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from tests.saver.store.test_store import NOTES

FOLDER = os.environ.get("EMBEDDING_MODEL_FOLDER")
pytestmark = pytest.mark.skipif(not FOLDER, reason="needs the model that `tox -e embeddings` downloads")

ANSWERS = {  # No question shares a word of substance with its answer.
    "What should I cook for them?": "She is vegetarian and loves spicy food.",
    "Do they own any pets?": "Her dog is a beagle called Max.",
    "What is their profession?": "She works as a nurse at the hospital.",
    "Which instrument can they perform on?": "She has played the violin for years.",
    "Any holiday plans?": "She is flying to Portugal for a vacation in June.",
}


@pytest.fixture
def index():
    import numpy
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(str(Path(FOLDER, "tokenizer.json")))
    model = onnxruntime.InferenceSession(Path(FOLDER, "onnx/model.onnx"), providers=["CPUExecutionProvider"])

    def embed(texts):
        ids = numpy.array([each.ids for each in tokenizer.encode_batch(texts)])
        mask = (ids != 0).astype(ids.dtype)
        tokens = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        return (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)

    return {"embed": embed, "dims": 384, "fields": ["text"]}


def test_each_question_finds_its_answer_with_the_scores_of_in_memory_store(new_store, index):
    peer, reader = InMemoryStore(index=index), new_store(index=index)
    for store in (peer, new_store(index=index)):
        store.batch([PutOp(NOTES, text, {"text": text}) for text in ANSWERS.values()])
    for question, answer in ANSWERS.items():
        found, expected = (store.search(NOTES, query=question) for store in (reader, peer))
        assert found[0].key == answer
        assert [item.key for item in found] == [item.key for item in expected]
        assert [item.score for item in found] == pytest.approx([item.score for item in expected], abs=1e-6)
