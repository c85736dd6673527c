"""A program as its user would write it, for torchrun. It exits with a call pending."""

import importlib
import os

if os.environ["RANK"] == "1":
    importlib.import_module("cail_torch")  # before torch, whose import then comes back to it

import torch
import torch.distributed as dist

dist.init_process_group("cail")
tensor = torch.arange(3) + 10 * dist.get_rank()
dist.all_reduce(tensor)
last = dist.all_reduce(tensor.clone(), async_op=True)
if dist.get_rank() == 0:
    last.wait()
    print(dist.get_backend(), tensor.tolist(), last.result()[0].tolist())
