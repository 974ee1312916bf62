"""Peers for ORPO, sampling and start-up, built on the baseline's."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import baseline
import torch

LAMBDA = 0.5


def replies(peer: Any, row: dict[str, Any]) -> list[torch.Tensor]:
    texts = [baseline.answer(row), row["rejected"]]
    return [
        peer.processor.tokenizer(text, add_special_tokens=False, return_tensors="pt")["input_ids"] for text in texts
    ]


def orpo_loss(means: torch.Tensor) -> torch.Tensor:
    odds = means - torch.log1p(-means.exp())
    return -means[0] - LAMBDA * torch.nn.functional.logsigmoid(odds[0] - odds[1])


def orpo_plain(peer: Any) -> Iterator[float]:
    """The whole model runs once for each reply. The clip is decoded once, and logits are made only for the reply."""

    def loss(adapted: Any, row: dict[str, Any], inputs: Any) -> torch.Tensor:
        means = []
        for reply in replies(peer, row):
            ids, kept = torch.cat([inputs["input_ids"], reply[:, :-1]], 1), reply.shape[1]
            with torch.autocast("cpu", torch.bfloat16):
                output = adapted(
                    input_ids=ids, pixel_values=inputs["pixel_values"], logits_to_keep=kept, use_cache=False
                )
            means.append(-torch.nn.functional.cross_entropy(output.logits[0, -kept:].float(), reply[0]))
        return orpo_loss(torch.stack(means))

    peer.prompt_embeddings = peer.inputs
    yield from peer.tuned_loop(loss, cached=False)


def orpo_tuned(peer: Any) -> Iterator[float]:
    """Both replies share one pass over the clip and the prompt."""

    def loss(_adapted: Any, row: dict[str, Any], prompt: torch.Tensor) -> torch.Tensor:
        both = [reply[0] for reply in replies(peer, row)]
        log_probs = peer.log_probs(prompt, torch.nn.utils.rnn.pad_sequence(both, batch_first=True))
        return orpo_loss(torch.stack([own[: len(reply)].mean() for own, reply in zip(log_probs, both, strict=True)]))

    yield from peer.tuned_loop(loss, cached=False)


def sampling(peer: Any, sample: Callable[[torch.Tensor], Any]) -> Iterator[float]:
    """With the clip's features at hand."""
    for row in peer.rows:
        prompt, start = peer.prompt_embeddings(row), time.perf_counter()
        sample(prompt)
        yield time.perf_counter() - start


def generate(peer: Any) -> Iterator[float]:
    settings = {"do_sample": True, "top_k": 0, "num_return_sequences": baseline.GROUP}
    settings |= {"min_new_tokens": baseline.NEW_TOKENS, "max_new_tokens": baseline.NEW_TOKENS}
    yield from sampling(peer, lambda prompt: peer.model.generate(inputs_embeds=prompt, **settings))


def start(peer: Any) -> Iterator[float]:
    """From the process's start to the end of its only step. The baseline leaves a first figure out, as a warm-up."""
    list(baseline.WORKLOADS["sft-trl"](peer))
    yield from [time.time() - float(os.environ["STARTED"])] * 2


WORKLOADS = {
    "orpo-plain": orpo_plain,
    "orpo-tuned": orpo_tuned,
    "sample-generate": generate,
    "sample-tuned": lambda peer: sampling(peer, peer.sample),
    "start-trl": start,
}
