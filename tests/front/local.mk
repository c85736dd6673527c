# The tests build these programs, with each MPI's own compiler wrapper.
EXTRA_DIST += \
	tests/front/app.c \
	tests/front/app.py \
	tests/front/foreign.c \
	tests/front/front.bash \
	tests/front/loader.c \
	tests/front/loading.bats \
	tests/front/matrix.bats \
	tests/front/profiler.c \
	tests/front/substitutes.bats \
	tests/front/substitutes.c \
	tests/front/tools.bats \
	tools/mpi-matrix
