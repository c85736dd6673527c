/* worker_cpus: where the kernel says that the threads may run afterwards. */
#include <errno.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "caild/config/placement.h"

#define THREADS 3

static pthread_t threads[THREADS];
static cpu_set_t allowed;
static int processors[2]; /* the first two that this process may use */
static pthread_barrier_t finished;

static void *wait_for_the_test(void *arg)
{
    pthread_barrier_wait(&finished);
    return arg;
}

static int start_threads(void **state)
{
    (void)state;
    int r = sched_getaffinity(0, sizeof(allowed), &allowed);
    for (int cpu = 0, found = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET((size_t)cpu, &allowed))
            processors[found++] = cpu;

    pthread_barrier_init(&finished, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS && r == 0; i++)
        r = pthread_create(&threads[i], NULL, wait_for_the_test, NULL);
    return r;
}

static int stop_threads(void **state)
{
    (void)state;
    pthread_barrier_wait(&finished);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return pthread_barrier_destroy(&finished);
}

static cpu_set_t affinity(size_t thread)
{
    cpu_set_t set;
    assert_int_equal(pthread_getaffinity_np(threads[thread], sizeof(set), &set), 0);
    return set;
}

static void assert_only_on(size_t thread, int processor)
{
    cpu_set_t set = affinity(thread);
    assert_int_equal(CPU_COUNT(&set), 1);
    assert_true(CPU_ISSET((size_t)processor, &set));
}

static void need_two_processors(void)
{
    if (CPU_COUNT(&allowed) < 2) {
        print_message("# this needs two processors\n");
        skip();
    }
}

static void any_and_a_refusal_bind_nothing(void **state)
{
    (void)state;
    struct error err;
    assert_int_equal(placement_bind("any", threads, THREADS, &err), 0);
    assert_int_equal(placement_bind("0,65000", threads, THREADS, &err), -EINVAL);
    assert_non_null(strstr(err.text, "choose among the processors"));
    assert_int_equal(placement_bind("near:absent0", threads, THREADS, &err), -EINVAL);
    assert_non_null(strstr(err.text, "no device \"absent0\""));

    cpu_set_t set = affinity(0);
    assert_true(CPU_EQUAL(&set, &allowed));
}

static void a_list_is_dealt_out_in_turn(void **state)
{
    (void)state;
    struct error err;
    char list[32];

    need_two_processors();
    snprintf(list, sizeof(list), "%d, %d", processors[0], processors[1]);
    assert_int_equal(placement_bind(list, threads, THREADS, &err), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_only_on(i, processors[i % 2]);
}

static void write_package(FILE *xml, int index, const char *device)
{
    unsigned mask = 1U << processors[index];
    char sets[128];

    snprintf(sets, sizeof(sets),
             "cpuset='0x%x' complete_cpuset='0x%x' nodeset='0x1' complete_nodeset='0x1'", mask,
             mask);
    fprintf(xml,
            "<object type='Package' os_index='%d' %s>\n<object type='PU' os_index='%d' %s/>\n"
            "<object type='OSDev' name='%s' osdev_type='3'/>\n</object>\n",
            index, sets, processors[index], sets, device);
}

/* hwloc is given a machine with two packages, each with one processor and one adapter. */
static void near_a_device_means_its_package(void **state)
{
    (void)state;
    struct error err;
    char text[2048] = "", path[] = "/tmp/cail-topology.XXXXXX";

    need_two_processors();
    if (processors[1] > 31) {
        print_message("# this needs two of the first 32 processors\n");
        skip();
    }
    unsigned both = 1U << processors[0] | 1U << processors[1];
    FILE *xml = fmemopen(text, sizeof(text), "w");
    fprintf(xml,
            "<topology version='2.0'>\n<object type='Machine' os_index='0' cpuset='0x%x' "
            "complete_cpuset='0x%x' nodeset='0x1' complete_nodeset='0x1'>\n"
            "<object type='NUMANode' os_index='0' cpuset='0x%x' complete_cpuset='0x%x' "
            "nodeset='0x1' complete_nodeset='0x1'/>\n",
            both, both, both, both);
    write_package(xml, 0, "mlx5_0");
    write_package(xml, 1, "mlx5_1");
    fputs("</object>\n</topology>\n", xml);
    fclose(xml);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';

    int fd = mkstemp(path);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    close(fd);
    setenv("HWLOC_XMLFILE", path, 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    int r = placement_bind("near:mlx5_1", threads, THREADS, &err);
    unsetenv("HWLOC_XMLFILE");
    unlink(path);

    assert_int_equal(r, 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_only_on(i, processors[1]);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start_threads, stop_threads)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_and_a_refusal_bind_nothing),
        TEST(a_list_is_dealt_out_in_turn),
        TEST(near_a_device_means_its_package),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
