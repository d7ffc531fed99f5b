#include "forward/guest/tracing.h"

#include "forward/guest/connection.h"
#include "forward/settings.h"
#include "net/session/client_profile.h"
#include "support/base/io.h"

#include <stdlib.h>
#include <unistd.h>

static text trace_path;
static unsigned activities;
static pid_t first_process;
static wick_profile *profile;
static merge workers_events;

__attribute__((constructor)) static void read_settings(void) {
    const char *path = getenv(SETTING_PROFILE);
    if (path) text_print(&trace_path, "%s", path);
    activities = setting_number(SETTING_ACTIVITIES);
    first_process = (pid_t)setting_number(SETTING_PROCESS);
}

static void collect(void *line, wick_profile *stopping) {
    (void)stopping;
    worker_profile_gather(line, channel_name(line), &workers_events);
}

void tracing_start(channel *line) {
    if (!trace_path.length) return;
    if (wick_profile_start(activities, &profile) != WICK_OK)
        SAY("%s", wick_error_message());
    else if ((workers_events.profile = profile_enlist(collect, line)))
        worker_profile_start(line, &workers_events);
}

static wick_status write_profile(void) {
    TRY(wick_profile_stop(profile));
    const char *summary = wick_profile_summary(profile), *warning;
    write_all(STDERR_FILENO, summary, strlen(summary));
    for (size_t i = 0; (warning = wick_profile_warning(profile, i)); i++)
        SAY("warning: %s", warning);
    if (getpid() != first_process) text_print(&trace_path, ".%d", getpid());
    TRY(text_status(&trace_path));
    TRY(wick_profile_write(profile, trace_path.data));
    SAY("wrote %s", trace_path.data);
    return WICK_OK;
}

void tracing_finish(void) {
    if (profile && write_profile() != WICK_OK) SAY("%s", wick_error_message());
}
