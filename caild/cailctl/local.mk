bin_PROGRAMS += caild/cailctl/cailctl
caild_cailctl_cailctl_SOURCES = \
	caild/cailctl/benchmark.c caild/cailctl/benchmark.h \
	caild/cailctl/cailctl.h \
	caild/cailctl/config.c \
	caild/cailctl/control.c \
	caild/cailctl/doctor.c caild/cailctl/doctor.h caild/cailctl/doctor_rdma.c \
	caild/cailctl/fields.c caild/cailctl/fields.h \
	caild/cailctl/file.c caild/cailctl/file.h \
	caild/cailctl/format.c caild/cailctl/format.h \
	caild/cailctl/jobs.c \
	caild/cailctl/keygen.c \
	caild/cailctl/links.c caild/cailctl/links.h \
	caild/cailctl/main.c \
	caild/cailctl/metrics.c \
	caild/cailctl/query.c caild/cailctl/query.h \
	caild/cailctl/stats.c \
	caild/cailctl/status.c \
	caild/cailctl/tune.c caild/cailctl/tune.h \
	caild/cailctl/tune_network.c
caild_cailctl_cailctl_LDADD = caild/config/libconfig.la caild/link/liblink.la \
	caild/gpu/libgpu.la caild/liblog.la proto/libproto.la $(JANSSON_LIBS) $(CRYPTO_LIBS) -lm
