"""Times one counter in a process of its own: `counting_process.py LIBRARY RANK_FILE < texts.json`.

Prints the tokens and the seconds. Loading, and a first tiny call that finishes it, are not timed.
"""

import json
import os
import sys
import time

os.environ.update(RAYON_NUM_THREADS="1", FASTOKENS_BPE_THREADS="1")


def load(library, rank_file):
    if library == "tokenweir":
        from tokenweir import count

        return lambda text: count(text, "o200k_base")
    if library == "fastokens":
        from fastokens import Tokenizer

        encode = Tokenizer.from_tiktoken(rank_file, encoding="o200k_base").encode_ordinary
    else:
        from gigatoken import Tokenizer

        encode = Tokenizer.from_tiktoken(rank_file, "o200k", {}).backend.encode
    return lambda text: len(encode(text))


if __name__ == "__main__":
    count = load(*sys.argv[1:])
    count("Hello")
    texts = json.load(sys.stdin)
    start = time.perf_counter()
    tokens = sum(map(count, texts))
    print(json.dumps([tokens, time.perf_counter() - start]))
