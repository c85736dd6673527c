noinst_LTLIBRARIES += caild/engine/libengine.la
caild_engine_libengine_la_SOURCES = \
	caild/engine/chunk.c caild/engine/chunk.h \
	caild/engine/crew.c caild/engine/crew.h \
	caild/engine/engine.c caild/engine/engine.h \
	caild/engine/guarded_copy.c caild/engine/guarded_write.c caild/engine/guarded_write.h \
	caild/engine/inbox.c caild/engine/inbox.h \
	caild/engine/pacing.c caild/engine/pacing.h \
	caild/engine/pipeline.c caild/engine/pipeline.h \
	caild/engine/plan.c caild/engine/plan.h \
	caild/engine/rank_map.c caild/engine/rank_map.h \
	caild/engine/ring_reader.c caild/engine/ring_reader.h \
	caild/engine/slices.c caild/engine/slices.h \
	caild/engine/worker.c caild/engine/worker.h \
	caild/engine/memory/account.c caild/engine/memory/account.h \
	caild/engine/memory/bounce.c caild/engine/memory/bounce.h \
	caild/engine/memory/client_memory.c caild/engine/memory/client_memory.h \
	caild/engine/memory/pool.c caild/engine/memory/pool.h \
	caild/engine/memory/window.c caild/engine/memory/window.h \
	caild/engine/network/cells.c caild/engine/network/cells.h \
	caild/engine/network/channels.c caild/engine/network/channels.h \
	caild/engine/network/dispatch.c caild/engine/network/dispatch.h \
	caild/engine/network/early.c caild/engine/network/early.h \
	caild/engine/network/exchange.c caild/engine/network/exchange.h \
	caild/engine/network/frame.h \
	caild/engine/network/stalls.c caild/engine/network/stalls.h \
	caild/engine/network/transfer.c caild/engine/network/transfer.h
