// A listener with two toy services. This program links nothing that knows graphs or CUDA's calls.
#include "net/session/client.h"
#include "net/session/listener.h"
#include "support/base/clock.h"
#include "support/base/io.h"
#include "testing.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TOY_APPLY = MESSAGE_FIRST_OF_SERVICE }; // number -> the total so far

// ---- The worker ----

static wick_status open_toy(request *asked, void **out_state) {
    static uint32_t total;
    total = get_u32(&asked->in);
    TRY(end_of_fields(asked));
    TRY(clients_take_seat(asked->from->clients, asked->from->record));
    *out_state = &total;
    return total ? WICK_OK
                 : FAIL_BECAUSE(WICK_INVALID, WICK_REASON_ZERO_DIVISION, "it cannot start from 0");
}

static wick_status answer(request *asked, uint32_t *total, uint32_t result) {
    TRY(end_of_fields(asked));
    *total = result;
    put_u32(&asked->answer, result);
    return WICK_OK;
}

static wick_status add(void *total, request *asked) {
    return answer(asked, total, *(uint32_t *)total + get_u32(&asked->in));
}

static wick_status multiply(void *total, request *asked) {
    return answer(asked, total, *(uint32_t *)total * get_u32(&asked->in));
}

static void describe_sums(text *out) {
    text_print(out, "It adds.\n");
}

static void log_nothing(const char *format, ...) {
    (void)format;
}

static _Noreturn void be_the_worker(int report) {
    const service sums = {"sums", open_toy, add, .describe = describe_sums};
    const service products = {.name = "products", .open = open_toy, .serve = multiply};
    const worker_options options = {.most_clients = 2,
                                    .memory_limit = UINT64_MAX,
                                    .timeout = 60 * SECOND,
                                    .encrypts = true,
                                    .log = log_nothing,
                                    .services = (const service *[]){&sums, &products, NULL}};
    secret shared;
    listener *self;
    endpoint bound;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    _exit(secret_load(NULL, false, &shared) != WICK_OK ||
          listener_create("127.0.0.1:0", &shared, &options, &self, &bound) != WICK_OK ||
          !write_all(report, &bound, sizeof bound) || listener_run(self) != WICK_OK);
}

// ---- Its clients ----

static endpoint worker;

static channel *connect_to_worker(void) {
    channel *line;
    assert_ok(session_connect(worker.text, &line, &(const char *){NULL}));
    return line;
}

static wick_status open_service(channel *line, const char *name, uint32_t start) {
    frame reply;
    put_u32(session_begin_open(line, name), start);
    TRY(ask(line, &reply));
    return finish_reply(line, &reply, MESSAGE_DONE);
}

static uint32_t apply(channel *line, uint32_t number) {
    frame reply;
    put_u32(channel_begin(line, TOY_APPLY, FRAME_WANTS_REPLY), number);
    assert_ok(ask(line, &reply));
    const uint32_t total = get_u32(&reply.body);
    assert_ok(finish_reply(line, &reply, MESSAGE_DONE));
    return total;
}

// A client keeps its seat until its process has ended, which a sanitizer can make slow.
static void await_empty_seats(void) {
    const int64_t deadline = now_nanoseconds() + 60 * SECOND;
    for (bool is_empty = false; !is_empty; usleep(is_empty ? 0 : 200000)) {
        text words = {0};
        assert_true(now_nanoseconds() < deadline);
        assert_ok(session_describe(worker.text, &words));
        is_empty = strstr(words.data, "Clients: 0 of") != NULL;
        text_release(&words);
    }
}

static void each_session_has_the_service_that_it_names(void **state) {
    (void)state;
    await_empty_seats();
    channel *adding = connect_to_worker(), *multiplying = connect_to_worker();
    assert_ok(open_service(adding, "sums", 2));
    assert_ok(open_service(multiplying, "products", 2));
    put_u32(channel_begin(adding, TOY_APPLY, 0), 10);
    assert_ok(channel_end(adding, NULL, 0, NULL));
    assert_int_equal(apply(adding, 5), 17);
    assert_int_equal(apply(multiplying, 5), 10);

    text words = {0};
    assert_ok(session_describe(worker.text, &words));
    assert_non_null(strstr(words.data, "It adds.\nClients: 2 of 2\n"));
    text_release(&words);

    assert_fails(open_service(adding, "products", 1), WICK_CONNECTION, "open already");
    assert_int_equal(apply(multiplying, 3), 30);
    channel_destroy(adding);
    channel_destroy(multiplying);
}

// There are two seats, so the third refusal would be for want of one if any were kept.
static void a_refusal_keeps_the_connection_but_no_seat(void **state) {
    (void)state;
    channel *line = connect_to_worker();
    assert_fails(open_service(line, "graphs", 1), WICK_UNSUPPORTED, "does not serve graphs");
    for (int i = 0; i < 3; i++) assert_fails(open_service(line, "sums", 0), WICK_INVALID, "from 0");
    assert_int_equal(wick_error_reason(), WICK_REASON_ZERO_DIVISION);
    assert_ok(open_service(line, "products", 7));
    assert_int_equal(apply(line, 6), 42);
    channel_destroy(line);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_keeps_the_connection_but_no_seat),
        cmocka_unit_test(each_session_has_the_service_that_it_names)};
    char digits[SECRET_DIGITS + 1];
    int ends[2];
    if (secret_invent(digits) != WICK_OK || setenv("WICK_TOKEN", digits, true) || pipe(ends))
        return 1;
    const pid_t child = fork();
    if (child == 0) be_the_worker(ends[1]);
    close(ends[1]);
    if (read(ends[0], &worker, sizeof worker) != sizeof worker) return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    kill(child, SIGTERM);
    waitpid(child, NULL, 0);
    return failures;
}
