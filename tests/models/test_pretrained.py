"""Frozen features, from a real (if tiny and untrained) Hugging Face encoder and a GloVe file."""

import shutil

import numpy as np
import pytest
import torch
from tokenizers import ByteLevelBPETokenizer, processors
from transformers import PreTrainedTokenizerFast, RobertaConfig, RobertaModel

import hpctl
from hpctl.errors import UserError
from hpctl.models.pretrained import Pretrained, store_word_vectors
from hpctl.text.sentences import split_sentences
from tests.ranks import read_csv

CPU = torch.device("cpu")
GLOVE = "the 1 0 0\n. . . 9 9 9\nnodes 0 2 0.5\r\n00 0 0 3\nlast 7 7 7\n"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, hospitals):
    folder, pieces = tmp_path_factory.mktemp("encoder"), ByteLevelBPETokenizer()
    texts = [report.text for report in hospitals["large"]["train"]]
    pieces.train_from_iterator(
        texts, 400, special_tokens=["<s>", "<pad>", "</s>"], show_progress=False
    )
    pieces.post_processor = processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, pad_token="<pad>")
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    model = RobertaModel(RobertaConfig(vocab_size=400, max_position_embeddings=34, **sizes)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return folder, tokenizer, model


def sentences_of(text):
    return [(text, tokens) for tokens in split_sentences(text)]


def test_a_token_gets_the_mean_of_its_pieces_over_all_layers(encoder):
    folder, tokenizer, model = encoder
    inputs = tokenizer(" Stage ypT3 qzx", return_tensors="pt", return_offsets_mapping=True)
    bounds = inputs.pop("offset_mapping")[0]
    pieces = torch.cat(model(**inputs, output_hidden_states=True).hidden_states).mean(0).detach()
    expected = [
        pieces[(bounds[:, 0] < end) & (bounds[:, 1] > start)].mean(0)
        for start, end in [(1, 6), (7, 9), (9, 11), (12, 15)]
    ]
    found = Pretrained(None, str(folder)).features(
        sentences_of("A much longer first sentence\r\nStage   ypT3\tqzx"), CPU
    )
    np.testing.assert_allclose(found[-4:], np.stack(expected), atol=2e-3)


def test_a_sentence_longer_than_the_encoder_is_windowed(encoder):
    features = Pretrained(None, str(encoder[0])).features(sentences_of("qzx " * 150), CPU)
    assert features.shape == (150, 16) and features.any(axis=1).all()


def test_word_vectors_by_spelling_then_case_then_digits(tmp_path):
    (tmp_path / "glove.txt").write_text(GLOVE)
    store_word_vectors(tmp_path / "glove.txt", 4, tmp_path / "stored")
    features = Pretrained(tmp_path / "stored", None).features(
        sentences_of("the NODES 17 last"), CPU
    )
    assert features.tolist() == [[1, 0, 0], [0, 2, 0.5], [0, 0, 3], [0, 0, 0]]


def test_a_file_that_is_not_vectors_is_refused(tmp_path):
    (tmp_path / "glove.txt").write_text("the 1 0\nnodes 1 x\n")
    with pytest.raises(UserError, match=r"glove\.txt, line 2"):
        store_word_vectors(tmp_path / "glove.txt", 9, tmp_path / "stored")


def test_the_encoder_runs_once_and_the_bundle_stands_alone(
    encoder, tagger_config, hospitals, tmp_path, monkeypatch
):
    calls, features = [], Pretrained.features
    monkeypatch.setattr(
        Pretrained, "features", lambda *given: calls.append(len(given[1])) or features(*given)
    )
    (tmp_path / "glove.txt").write_text(GLOVE)
    frozen = {
        "model.encoder": str(shutil.copytree(encoder[0], tmp_path / "given")),
        "model.word_vectors": tmp_path / "glove.txt",
    }
    run = hpctl.run(
        tagger_config,
        overrides={"output": tmp_path / "run", "study.arms": ["single", "cyclic-corpus"], **frozen},
    )
    reports = [
        report for splits in hospitals.values() for each in splits.values() for report in each
    ]
    assert sum(calls) == sum(len(split_sentences(report.text)) for report in reports)

    rows = [
        row for row in read_csv(run / "predictions" / "single.csv") if row["registry"] == "large"
    ]
    bundle = shutil.copytree(run / "models" / "single" / "large", tmp_path / "moved")
    with (run / "features" / "small" / "00000.h5").open("r+b") as file:
        file.truncate(999)
    with pytest.raises(UserError, match="features is damaged"):
        hpctl.run(tagger_config, overrides={"output": run, **frozen})
    shutil.rmtree(run)
    shutil.rmtree(tmp_path / "given")
    (tmp_path / "glove.txt").unlink()
    assert (bundle / "vocabulary.json").read_text().split() == ["[", '"<unknown>"', "]"]
    spans = hpctl.load_model(bundle).predict(report.text for report in hospitals["large"]["test"])
    assert [span["text"] for each in spans for span in each] == [row["text"] for row in rows] != []
