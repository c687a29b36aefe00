"""Batched generation over a list of prompts, as in an evaluation script."""

import argparse
import json

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

p = argparse.ArgumentParser()
p.add_argument("--batch-size", type=int, default=8)
p.add_argument("--prompts", type=int, default=8192)
p.add_argument("--max-new-tokens", type=int, default=32)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
hidden, layers, vocab = (2048, 8, 32000) if device == "cuda" else (64, 1, 100)
rng = np.random.default_rng(0)
prompts = [rng.integers(3, vocab, n).tolist() for n in rng.integers(20, 128, args.prompts)]


def pad_left(rows):
    width = max(map(len, rows))
    ids = torch.tensor([[0] * (width - len(row)) + row for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


config = LlamaConfig(
    vocab_size=vocab,
    hidden_size=hidden,
    intermediate_size=hidden * 11 // 4,
    num_hidden_layers=layers,
    num_attention_heads=hidden // 64,
    num_key_value_heads=max(1, hidden // 512),
    pad_token_id=0,
)
with torch.device(device):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
batches = (
    pad_left(prompts[i : i + args.batch_size]) for i in range(0, len(prompts), args.batch_size)
)

with open("answers.jsonl", "w") as out, torch.no_grad():
    for batch in batches:
        batch = {k: v.to(device) for k, v in batch.items()}
        ids = model.generate(
            **batch, max_new_tokens=args.max_new_tokens, do_sample=True, temperature=0.7, top_p=0.9
        )
        answers = ids[:, batch["input_ids"].shape[1] :].tolist()
        for answer in answers:
            out.write(json.dumps(answer) + "\n")
