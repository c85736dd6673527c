bin_PROGRAMS += shim/cailrun
shim_cailrun_SOURCES = shim/cailrun.c
shim_cailrun_LDADD = proto/libproto.la
