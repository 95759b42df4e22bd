"""How much faster the embedded model answers a list in batches than one request at a time.

Both ways run in turn on one loaded model, so the ratio holds where the seconds do not.
"""

import argparse
import statistics
import time

from infermux import InferEngine, InferRequest, RequestConfig, connect

TOPICS = ["rain", "the history of the printing press", "tides", "how bees find their way home", "bread", "glaciers"]


def make_requests(count: int, tokens: int) -> list[InferRequest]:
    """Of different lengths and settings, and each with exactly this many tokens to write."""
    return [
        InferRequest(
            [{"role": "user", "content": f"Explain {TOPICS[number % len(TOPICS)]}."}],
            config=RequestConfig(max_tokens=tokens, ignore_eos=True, temperature=number % 3 / 2, seed=number),
        )
        for number in range(count)
    ]


def timed(engine: InferEngine, requests: list[InferRequest], concurrency: int) -> tuple[float, list[str]]:
    began = time.perf_counter()
    responses = engine.infer(requests, concurrency=concurrency, use_tqdm=False)
    return time.perf_counter() - began, [response.text for response in responses]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    requests, total = make_requests(given.requests, given.tokens), given.requests * given.tokens
    ratios = []
    with connect(f"transformers:{given.model}", batch_size=given.requests) as engine:
        engine.infer(requests[0])
        for _ in range(given.rounds):
            alone, texts_alone = timed(engine, requests, 1)
            batched, texts_batched = timed(engine, requests, given.requests)
            ratios.append(alone / batched)
            same = sum(one == other for one, other in zip(texts_alone, texts_batched, strict=True))
            print(
                f"one by one {total / alone:.1f} tokens/s, batched {total / batched:.1f} tokens/s: {ratios[-1]:.1f}x; "
                f"{same} of {len(requests)} texts are the same"
            )
    print(f"median: {statistics.median(ratios):.1f}x")


if __name__ == "__main__":
    main()
