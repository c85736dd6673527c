EXTRA_DIST += tools/cail-cluster tools/count-packets tools/rdma-vm

noinst_LTLIBRARIES += caild/link/liblink.la
caild_link_liblink_la_SOURCES = \
	caild/link/address.c caild/link/address.h \
	caild/link/backlog.c caild/link/backlog.h \
	caild/link/channel.c \
	caild/link/handshake.c caild/link/handshake.h \
	caild/link/internal.h \
	caild/link/key.c caild/link/key.h \
	caild/link/link.c \
	caild/link/network.c caild/link/network.h \
	caild/link/peer.c \
	caild/link/rail.c \
	caild/link/rdma.c caild/link/rdma.h caild/link/rdma_adapter.c \
	caild/link/rdma_connection.c caild/link/rdma_resolver.c \
	caild/link/region.c \
	caild/link/report.c \
	caild/link/stream.c caild/link/stream.h \
	caild/link/tcp.c caild/link/tcp.h caild/link/tcp_connection.c \
	caild/link/traffic.c \
	caild/link/transport.h
caild_link_liblink_la_LIBADD = $(CRYPTO_LIBS) $(RDMA_LIBS)
