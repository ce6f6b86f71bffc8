"""Wrong merges and missed replacements of `chat_hook`, on model-labelled pairs.

docs/explanation/fact-key-accuracy.md has the method. The model is any that an OpenAI-compatible
server offers; a key, if it needs one, is read from OPENAI_API_KEY.

python -m benchmarks.fact_keys --url URL --model NAME [--part tuning] [--show]
"""

import argparse
import os
import sys
from collections import Counter
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
from openai import OpenAI

from stilltrue import chat_hook
from stilltrue.client.fact_keys.known import MOST_KNOWN, WordIndex
from stilltrue_resolver.engine.matching import EmbeddingModel

from .report import OUT, note, table

PAIRS = Path(__file__).parent / "data" / "fact_pairs.txt"
LABELS = ("replaces", "both", "near", "unrelated")
TARGET = 0.02  # the share of texts that may be merged wrongly


class Case(NamedTuple):
    """A new text, the old one that its label is about, and all that is known of that person."""

    label: str
    old: str
    new: str
    known: list[str]


def parts():
    """Return the cases on which prompts and thresholds are chosen, and those that are withheld."""
    cases = {"tuning": [], "withheld": []}
    for number, block in enumerate(PAIRS.read_text().strip().split("\n\n")[1:]):
        rows = [line.split(" | ") for line in block.splitlines()]
        # In an order that says nothing about the labels.
        known = sorted((old for _, old, _ in rows), key=_digest)
        cases["withheld" if number % 3 else "tuning"] += [Case(*row, known) for row in rows]
    return cases


def chat_at(url, model, max_tokens):
    """Return a function that asks the model, and keeps each reply on disk for the next run."""
    client = OpenAI(base_url=url, api_key=os.getenv("OPENAI_API_KEY", "none"))
    (folder := OUT / "replies").mkdir(parents=True, exist_ok=True)

    def chat(prompt):
        path = folder / _digest(f"{url} {model} {max_tokens} {prompt}")
        if not path.exists():
            completion = client.chat.completions.create(
                model=model,
                messages=[{"role": "user", "content": prompt}],
                temperature=0,
                max_completion_tokens=max_tokens,
            )
            path.write_text(completion.choices[0].message.content or "")
        return path.read_text()

    return chat


def by_hook(hook, case):
    """Return the key that the hook gives the new text. A known text's key is that text."""
    return hook(case.new, [{"content": text, "fact": text} for text in case.known])


def by_similarity(threshold, case):
    """Return the most similar known text if its cosine reaches the threshold, else a new key."""
    cosine, text = _nearest(case)
    return text if cosine >= threshold else "new"


def counts(cases, keys):
    """Count the wrong merges under their labels, the missed replacements and the missing keys."""
    counted = Counter()
    for case, key in zip(cases, keys, strict=True):
        is_right = case.label == "replaces" and key == case.old
        counted[case.label] += key in case.known and not is_right
        counted["missed"] += case.label == "replaces" and not is_right
        counted["no key"] += key is None
    counted["wrong"] = sum(counted[label] for label in LABELS)
    return counted


def thresholds(cases):
    """Return the threshold with the fewest errors, and the lowest one that meets the target."""
    tried = {
        threshold: counts(cases, [by_similarity(threshold, case) for case in cases])
        for threshold in (step / 100 for step in range(102))
    }
    return (
        min(tried, key=lambda threshold: tried[threshold]["wrong"] + tried[threshold]["missed"]),
        min(threshold for threshold in tried if tried[threshold]["wrong"] < TARGET * len(cases)),
    )


def still_offered(cases):
    """Return a sentence on how often `known` has the replaced memory, if one tenant has all."""
    index = WordIndex(seconds=0)
    for text in sorted((case.old for part in parts().values() for case in part), key=_digest):
        index.add(text, {"id": text, "content": text})
    replacements = [case for case in cases if case.label == "replaces"]
    found = sum(c.old in index.nearest({"id": "new", "content": c.new}) for c in replacements)
    return (
        f"Among {len(index.ids)} memories, the replaced one is in the nearest {MOST_KNOWN} "
        f"for {_share(found, len(replacements))}."
    )


def row(name, cases, keys):
    """Return one method's row of the table."""
    counted = counts(cases, keys)
    replacements = sum(case.label == "replaces" for case in cases)
    return (
        name,
        _share(counted["wrong"], len(cases)),
        ", ".join(f"{counted[label]} {label}" for label in LABELS if counted[label]),
        _share(counted["missed"], replacements),
        counted["no key"],
    )


def main():
    """Print the table for one part of the pairs."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", required=True, help="such as http://localhost:8080/v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--part", choices=("withheld", "tuning"), default="withheld")
    parser.add_argument("--max-tokens", type=int, default=5, help="raise it if the model reasons")
    parser.add_argument("--show", action="store_true", help="print each text's result")
    options = parser.parse_args()

    tuning, cases = parts()["tuning"], parts()[options.part]
    hook = chat_hook(chat_at(options.url, options.model, options.max_tokens))
    keys = []
    for case in cases:
        keys.append(by_hook(hook, case))
        if options.show:
            note(f"{case.label}: {case.new} -> {keys[-1]}")
    rows = [row(f"`chat_hook` with {options.model}", cases, keys)]
    for threshold in thresholds(tuning):
        keys = [by_similarity(threshold, case) for case in cases]
        rows.append(row(f"cosine of at least {threshold}", cases, keys))
    print(table(("method", "wrong merges", "by label", "missed replacements", "no key"), rows))
    print(f"\n{still_offered(cases)}")


def _nearest(case):
    return max((_vector(case.new) @ _vector(text), text) for text in case.known)


@cache
def _vector(text):
    embedder = EmbeddingModel("auto").load() or sys.exit("The baseline needs the `semantic` extra.")
    vector = np.frombuffer(embedder.embed(text), np.int8).astype(float)
    return vector / np.linalg.norm(vector)


def _share(count, total):
    return f"{count} of {total} ({count / total:.1%})"


def _digest(text):
    return sha256(text.encode()).hexdigest()


if __name__ == "__main__":
    main()
