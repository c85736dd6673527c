/* caild/gpu over a stand-in for CUDA with two GPUs, which counts what is open. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "caild/gpu/internal.h"
#include "caild/gpu/mps.h"
#include "caild/gpu/nvml.h"
#include "tests/algorithms/unit.h"

#define LIMIT 250
#define UNKNOWN_GPU 2
#define STRANGER_PID 99

/* A handle's first byte is its allocation's size, and 0 is a bad handle. GPU N maps it at N. */
static char allocation[256];
static bool peers_see_less;
static atomic_int contexts, mappings, registrations, notices;
static struct gpus *gpus;
static struct error why;

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static int fake_open(const uint8_t uuid[16], struct context **ret_context, struct error *err)
{
    if (uuid[0] == UNKNOWN_GPU)
        return error_set(err, -ENODEV, "no such GPU");
    contexts++;
    *ret_context = (struct context *)&allocation[uuid[0]];
    return 0;
}

static void fake_close(struct context *context)
{
    contexts--;
}

static bool only_gpu_0_reaches(struct context *context, struct context *peer)
{
    return (char *)context == &allocation[0];
}

static int fake_map(struct context *context, const uint8_t handle[64], char **ret_address,
                    size_t *ret_bytes, struct error *err)
{
    if (handle[0] == 0)
        return error_set(err, -EIO, "bad handle");
    mappings++;
    *ret_address = (char *)context;
    *ret_bytes = handle[0] - (size_t)peers_see_less;
    return 0;
}

static int fake_unmap(struct context *context, char *address, struct error *err)
{
    mappings--;
    return 0;
}

static int fake_register(struct context *context, void *base, size_t bytes, struct error *err)
{
    registrations++;
    return 0;
}

static int fake_unregister(struct context *context, void *base, struct error *err)
{
    registrations--;
    return 0;
}

static int always_faults(struct context *context, uint64_t mark, struct error *err)
{
    return error_set(err, -ENOTRECOVERABLE, "illegal address");
}

int module_load(const struct cuda_module **ret_module, struct error *err)
{
    static const struct cuda_module fake = {
        .open = fake_open,
        .close = fake_close,
        .can_access_peer = only_gpu_0_reaches,
        .map = fake_map,
        .unmap = fake_unmap,
        .register_host = fake_register,
        .unregister_host = fake_unregister,
        .reached = always_faults,
    };
    *ret_module = &fake;
    return 0;
}

bool nvml_list_beside_mig(char *ret_list, size_t capacity)
{
    return false;
}

bool nvml_rules_out(const char *name, pid_t pid)
{
    return pid == STRANGER_PID;
}

static void notice(void *arg)
{
    notices++;
}

static int set_up(void **state)
{
    registrations = notices = 0;
    peers_see_less = false;
    return gpus_new(&(struct gpus_settings){ LIMIT, notice, NULL }, &gpus);
}

static int tear_down(void **state)
{
    gpus_free(gpus);
    return contexts || mappings;
}

static void await_count(const atomic_int *count, int value)
{
    for (int ms = 0; *count != value && ms < 20000; ms++)
        usleep(1000);
    assert_int_equal(*count, value);
}

/* The client always claims a size of 1. */
static int export_on(uint8_t gpu, struct gpu_client *client, uint32_t slot, uint8_t bytes)
{
    const struct device_export export = { { gpu }, { bytes }, .bytes = 1, .slot = slot };
    int before = notices;
    int r = gpu_client_export(client, &export, &(struct message_fds){ 0 }, NULL, &why);
    if (r < 0)
        return r;
    await_count(&notices, before + 1);
    return gpu_client_export_verdict(client, &why);
}

static struct gpu_range pin(struct gpu_client *client, uint32_t slot)
{
    struct gpu_range range;
    assert_int_equal(gpu_pin(client, slot, 0, 1, &range, &why), 0);
    return range;
}

static void ranges_are_checked_against_the_real_size(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, 1), *other = gpu_client_new(gpus, 1, 1);
    struct gpu_range range;

    assert_int_equal(export_on(0, client, 3, 100), 0);
    assert_int_equal(gpu_pin(client, 3, 40, 61, &range, &why), -EINVAL);
    assert_int_equal(gpu_pin(client, 3, 40, UINT64_MAX - 20, &range, &why), -EINVAL);
    assert_int_equal(gpu_pin(client, 3, 101, 0, &range, &why), -EINVAL);
    assert_int_equal(gpu_pin(client, DEVICE_SLOTS, 0, 1, &range, &why), -EINVAL);
    assert_int_equal(gpu_pin(other, 3, 0, 1, &range, &why), -EINVAL);
    assert_int_equal(gpu_pin(client, 3, 40, 60, &range, &why), 0);
    assert_ptr_equal(range.address, allocation + 40);
    gpu_unpin(range.buffer);
    gpu_client_free(client);
    gpu_client_free(other);
}

static void a_refused_export_empties_its_slot(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, 1);
    struct gpu_range range;

    assert_int_equal(export_on(0, client, DEVICE_SLOTS, 10), -EINVAL);
    assert_int_equal(export_on(UNKNOWN_GPU, client, 0, 10), -ENODEV);
    assert_string_equal(why.text, "no such GPU");
    assert_int_equal(export_on(0, client, 0, 10), 0);
    assert_int_equal(export_on(0, client, 0, 0), -EIO);
    assert_int_equal(gpu_pin(client, 0, 0, 1, &range, &why), -EINVAL);
    gpu_client_free(client);
}

static void a_replaced_buffer_stays_while_it_is_pinned(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, 1);

    assert_int_equal(export_on(0, client, 0, 10), 0);
    struct gpu_range old = pin(client, 0);
    assert_int_equal(export_on(0, client, 0, 20), 0);
    struct gpu_range new = pin(client, 0);
    assert_int_equal(mappings, 2);
    gpu_unpin(old.buffer);
    await_count(&mappings, 1);
    gpu_unpin(new.buffer);
    gpu_client_free(client);
}

static void clients_may_leave_during_an_export(void **state)
{
    for (int i = 0; i < 200; i++) {
        struct gpu_client *client = gpu_client_new(gpus, 1, 1);
        assert_int_equal(gpu_client_export(client, &(struct device_export){ .handle = { 1 } },
                                           &(struct message_fds){ 0 }, NULL, &why),
                         0);
        gpu_client_free(client);
    }
    await_count(&notices, 200);
    await_count(&mappings, 0);
}

static void each_user_has_a_limit(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, 1), *stranger = gpu_client_new(gpus, 2, 1);
    struct gpu_range range;

    assert_int_equal(export_on(0, client, 0, 200), 0);
    await_count(&mappings, 0);
    assert_int_equal(export_on(0, client, 1, 200), 0);
    struct gpu_range held = pin(client, 1);
    assert_int_equal(export_on(0, client, 2, 51), -EDQUOT);
    assert_non_null(strstr(why.text, "max_device_memory"));
    assert_int_equal(gpu_pin(client, 0, 0, 1, &range, &why), -EDQUOT);
    assert_int_equal(export_on(0, stranger, 0, LIMIT), 0);

    /* An idle mapping gives way to one that a call needs. */
    gpu_unpin(held.buffer);
    gpu_unpin(pin(client, 0).buffer);
    gpu_client_free(client);
    gpu_client_free(stranger);
}

static void a_context_goes_with_its_last_client(void **state)
{
    struct gpu_client *first = gpu_client_new(gpus, 1, 1), *second = gpu_client_new(gpus, 1, 1);
    uint64_t token = 0;

    assert_int_equal(contexts, 0);
    assert_int_equal(export_on(0, first, 0, 10), 0);
    assert_int_equal(export_on(1, second, 0, 10), 0);
    struct gpu_range a = pin(first, 0), b = pin(second, 0);
    assert_true(gpu_has_access(a.gpu, b.gpu));
    assert_false(gpu_has_access(b.gpu, a.gpu));
    assert_int_equal(gpu_register_host(a.gpu, allocation, 1, &token), 0);
    assert_int_equal(gpu_register_host(b.gpu, allocation, 1, &token), 0);
    assert_int_equal(registrations, 1);
    gpu_unpin(a.buffer);
    gpu_unpin(b.buffer);

    /* The registration ends with the context that made it. */
    gpu_client_free(first);
    await_count(&contexts, 1);
    registrations = 0;
    b = pin(second, 0);
    assert_int_equal(gpu_register_host(b.gpu, allocation, 1, &token), 0);
    assert_int_equal(registrations, 1);
    gpu_unpin(b.buffer);
    gpus_unregister_host(gpus, allocation, token);
    assert_int_equal(registrations, 0);
    gpu_client_free(second);
}

static void a_handle_is_checked_before_a_context_is_made(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, STRANGER_PID);

    assert_int_equal(export_on(1, client, 0, 10), -EACCES);
    assert_non_null(strstr(why.text, "GPU-01000000-0000-0000-0000-000000000000,"));
    assert_int_equal(contexts, 0);
    gpu_client_free(client);
}

static void a_peer_opens_a_handle_once_and_closes_it_before_its_context(void **state)
{
    struct gpu_client *first = gpu_client_new(gpus, 1, 1), *second = gpu_client_new(gpus, 1, 2);

    assert_int_equal(export_on(0, first, 0, 10), 0);
    assert_int_equal(export_on(1, second, 0, 10), 0);
    struct gpu_range a = pin(first, 0), b = pin(second, 0);
    assert_ptr_equal(gpu_reach(a.gpu, b.buffer, b.address + 5), allocation + 5);
    assert_ptr_equal(gpu_reach(a.gpu, b.buffer, b.address), allocation);
    assert_int_equal(mappings, 3);

    gpu_unpin(a.buffer);
    gpu_client_free(first);
    await_count(&contexts, 1);
    assert_int_equal(mappings, 1);
    gpu_unpin(b.buffer);
    gpu_client_free(second);
}

static void a_peer_mapping_of_another_size_is_not_used(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, 1);

    assert_int_equal(export_on(0, client, 0, 10), 0);
    assert_int_equal(export_on(1, client, 1, 10), 0);
    struct gpu_range a = pin(client, 0), b = pin(client, 1);
    peers_see_less = true;
    assert_null(gpu_reach(a.gpu, b.buffer, b.address));
    assert_int_equal(mappings, 2);
    gpu_unpin(a.buffer);
    gpu_unpin(b.buffer);
    gpu_client_free(client);
}

static void a_fatal_error_is_announced_once(void **state)
{
    struct gpu_client *client = gpu_client_new(gpus, 1, 1);

    assert_int_equal(export_on(0, client, 0, 10), 0);
    struct gpu_range range = pin(client, 0);
    assert_false(gpus_broken(gpus, &why));
    assert_int_equal(gpu_reached(range.gpu, 1), -EIO);
    assert_int_equal(gpu_reached(range.gpu, 1), -EIO);
    assert_int_equal(notices, 2);
    assert_true(gpus_broken(gpus, &why));
    assert_string_equal(why.text, "illegal address");
    gpu_unpin(range.buffer);
    assert_int_equal(gpu_pin(client, 0, 0, 1, &range, &why), -EIO);
    assert_int_equal(export_on(0, client, 1, 10), -EIO);
    gpu_client_free(client);
}

static void mps_is_joined_only_where_nobody_queues(void **state)
{
    const uid_t root = 0, daemon = 1, user = 2;

    assert_true(mps_may_join(&(struct mps_control){ root, true }, daemon, user));
    assert_true(mps_may_join(&(struct mps_control){ user, false }, user, user));
    assert_true(mps_may_join(&(struct mps_control){ root, false }, user, user));
    assert_false(mps_may_join(&(struct mps_control){ user, false }, daemon, user));
    assert_false(mps_may_join(&(struct mps_control){ user, false }, root, user));
    assert_false(mps_may_join(&(struct mps_control){ root, false }, daemon, user));
    assert_false(mps_may_join(&(struct mps_control){ root, false }, root, user));
}

/* NOLINTEND(misc-unused-parameters) */

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ranges_are_checked_against_the_real_size),
        TEST(a_refused_export_empties_its_slot),
        TEST(a_replaced_buffer_stays_while_it_is_pinned),
        TEST(clients_may_leave_during_an_export),
        TEST(each_user_has_a_limit),
        TEST(a_context_goes_with_its_last_client),
        TEST(a_handle_is_checked_before_a_context_is_made),
        TEST(a_peer_opens_a_handle_once_and_closes_it_before_its_context),
        TEST(a_peer_mapping_of_another_size_is_not_used),
        TEST(a_fatal_error_is_announced_once),
        cmocka_unit_test(mps_is_joined_only_where_nobody_queues),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
