"""A real Hugging Face encoder, tiny and untrained."""

import torch
from tokenizers import BertWordPieceTokenizer, processors
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from hpctl.data.text.tokens import tokenise

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]


def write_encoder(folder, texts, seed=0, dropout=0.1):
    letters = sorted(set(" ".join(texts).lower()) - set(" \n"))
    words = sorted({word for text in texts for word in tokenise(text) if word.isalpha()})
    table = dict.fromkeys([*SPECIAL, *letters, *(f"##{each}" for each in letters), *words])
    pieces = BertWordPieceTokenizer(
        {entry: number for number, entry in enumerate(table)}, mask_token="[UNK]"
    )
    pieces.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    roles = dict(zip(["pad_token", "unk_token", "cls_token", "sep_token"], SPECIAL, strict=True))
    PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, **roles).save_pretrained(folder)
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=len(table),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=66,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    BertModel(config).save_pretrained(folder)
    return folder
