"""Writes the file that generate.c reads, from a Hugging Face tokenizer.json of byte-level BPE, such as SmolLM2's.

    python vocabulary.py tokenizer.json vocabulary.txt

Each line is one token, in the order of their ids: its bytes in hexadecimal, after a ! if it is a special one.
"""

import json
import sys
from pathlib import Path

# Byte-level BPE spells a printable byte as itself, and the others as the characters from 256 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = {chr(n): n for n in PRINTABLE}
BYTES |= {chr(256 + place): n for place, n in enumerate(n for n in range(256) if n not in PRINTABLE)}


def write_vocabulary(tokenizer: Path, vocabulary: Path) -> None:
    described = json.loads(tokenizer.read_bytes())
    if (described.get("decoder") or {}).get("type") != "ByteLevel":
        sys.exit(f"{tokenizer} is not of byte-level BPE")
    added = {x["id"]: "!" * x["special"] + x["content"].encode().hex() for x in described["added_tokens"]}
    tokens = described["model"]["vocab"].items()
    lines = {n: bytes(map(BYTES.__getitem__, text)).hex() for text, n in tokens if n not in added} | added
    vocabulary.write_text("".join(lines.get(n, "") + "\n" for n in range(max(lines) + 1)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_vocabulary(Path(sys.argv[1]), Path(sys.argv[2]))
