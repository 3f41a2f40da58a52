"""Ranks sentences by how near their meaning is to a question's, with all-MiniLM-L6-v2 on generated kernels.

It needs `pip install 'ckw_py[onnx]' huggingface_hub tokenizers`, and downloads the model (90 MB, Apache 2.0) once.
Give it a question and some sentences, or nothing for an example.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ckw_py.onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
EXAMPLE = [
    "How can I make my program run faster?",
    "The soup needs a little more salt.",
    "Profile the code first, then optimise the slowest loop.",
    "She ran the marathon in under four hours.",
    "A graphics card can speed up matrix arithmetic.",
]


def embed(sentences):
    """One vector of length 1 for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))  # It pads or cuts to 128 tokens.
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    ids, mask = np.int64([(each.ids, each.attention_mask) for each in tokenizer.encode_batch(sentences)]).swapaxes(0, 1)
    model = ckw_py.onnx.prepare(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    (tokens,) = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (tokens * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(question, *sentences):
    wanted, *vectors = embed([question, *sentences])
    print(question)
    for similarity, sentence in sorted(zip([wanted @ each for each in vectors], sentences, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:] or EXAMPLE)
