# pip installs the package; make only distributes it.
EXTRA_DIST += \
	pytorch/pyproject.toml \
	pytorch/cail_torch/__init__.py \
	pytorch/cail_torch/abi.py \
	pytorch/cail_torch/buffers.py \
	pytorch/cail_torch/call.py \
	pytorch/cail_torch/client.py \
	pytorch/cail_torch/communicator.py \
	pytorch/cail_torch/connection.py \
	pytorch/cail_torch/device_memory.py \
	pytorch/cail_torch/disagreement.py \
	pytorch/cail_torch/dispatcher.py \
	pytorch/cail_torch/errors.py \
	pytorch/cail_torch/gloo.py \
	pytorch/cail_torch/parts.py \
	pytorch/cail_torch/process_group.py \
	pytorch/cail_torch/profile.py \
	pytorch/cail_torch/py.typed \
	pytorch/cail_torch/queued.py \
	pytorch/cail_torch/reduction.py \
	pytorch/cail_torch/runner.py \
	pytorch/cail_torch/settings.py \
	pytorch/cail_torch/work.py
