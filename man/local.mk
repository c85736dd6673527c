manual_pages = man/cail-bench.1 man/cailctl.1 man/cailrun.1 man/libcail-client.3 man/cail.conf.5 \
	man/cail.7 man/caild.8
man_MANS = $(manual_pages)
EXTRA_DIST += $(manual_pages:=.in)
CLEANFILES += $(manual_pages)

$(manual_pages): %: %.in Makefile
	$(AM_V_GEN)$(substitute)

# Each function that the library's page names is a link to it.
manual_links = $$($(SED) -n '/^\.SH NAME/,/^\\-/p' $(srcdir)/man/libcail-client.3.in | grep -o 'cail_[a-z_]*')

install-manual-links:
	$(MKDIR_P) '$(DESTDIR)$(man3dir)'
	for name in $(manual_links); do ln -sf libcail-client.3 '$(DESTDIR)$(man3dir)'/$$name.3; done

uninstall-manual-links:
	for name in $(manual_links); do rm -f '$(DESTDIR)$(man3dir)'/$$name.3; done

.PHONY: install-manual-links uninstall-manual-links
