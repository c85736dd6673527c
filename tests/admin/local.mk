unit_tests += tests/admin/config tests/admin/placement
tests_admin_config_LDADD = caild/config/libconfig.la proto/libproto.la $(CMOCKA_LIBS)
tests_admin_config_SOURCES = tests/admin/config.c
tests_admin_placement_LDADD = caild/config/libconfig.la proto/libproto.la $(CMOCKA_LIBS)
tests_admin_placement_SOURCES = tests/admin/placement.c
