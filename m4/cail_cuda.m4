AC_DEFUN([CAIL_CUDA], [
AM_CONDITIONAL([HAVE_CUDA], [false])
cuda_summary="none: this build is host-only"
])
