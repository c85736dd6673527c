noinst_LTLIBRARIES += caild/liblog.la
caild_liblog_la_SOURCES = caild/log.c caild/log.h

include caild/algorithms/local.mk
include caild/config/local.mk
include caild/link/local.mk
include caild/gpu/local.mk
include caild/engine/local.mk
include caild/control/local.mk
include caild/cailctl/local.mk
