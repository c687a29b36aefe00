"""What the programs share. Each of those is slow in the one way that its fix mends."""

import sys
import time

import torch

DEVICE = sys.argv[1]


class Pictures(torch.utils.data.Dataset):
    def __init__(self, count=10**5, wait_s=0.0):
        self.count, self.wait_s = count, wait_s

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.wait_s)
        return torch.randn(3, 16, 16, generator=torch.Generator().manual_seed(index))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = torch.nn.Conv2d(3, 8, 3), torch.nn.Linear(14, 4)

    def forward(self, x):
        return self.head(self.convolution(x).relu())


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=1, eos_token_id=None, **sizes)
    return LlamaForCausalLM(config).to(DEVICE).eval()


def join_ranks():
    torch.distributed.init_process_group("gloo")
    return torch.distributed.get_rank()
