EXTRA_DIST += tests/pytorch/benchmark tests/pytorch/outages.py tests/pytorch/parallel.py \
	tests/pytorch/program.py tests/pytorch/pytorch.bats tests/pytorch/results.py \
	tests/pytorch/rig.py tests/pytorch/run tests/pytorch/streams.py tests/pytorch/training.py \
	tests/pytorch/reports.py tests/pytorch/waiting.py
