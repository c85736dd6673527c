noinst_LTLIBRARIES += caild/liblog.la
caild_liblog_la_SOURCES = caild/log.c caild/log.h

include caild/algorithms/local.mk
include caild/config/local.mk
include caild/link/local.mk
include caild/gpu/local.mk
include caild/engine/local.mk
include caild/control/local.mk
include caild/cailctl/local.mk
include caild/report/local.mk

engine_libraries = caild/engine/libengine.la caild/algorithms/libalgorithms.la \
	caild/link/liblink.la caild/gpu/libgpu.la caild/liblog.la proto/libreduce.la proto/libproto.la
daemon_libraries = caild/control/libcontrol.la caild/config/libconfig.la $(engine_libraries)

sbin_PROGRAMS += caild/caild
caild_caild_SOURCES = caild/main.c
caild_caild_LDADD = $(daemon_libraries)
