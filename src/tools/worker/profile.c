// A client's profile. The process has no other client, so it can hold no other's events.
#include "support/base/clock.h"
#include "support/profile/recording.h"
#include "tools/worker/requests.h"

enum { EVENTS_A_FRAME = 4096 };

wick_status serve_read_clock(session *self, request *asked) {
    TRY(end_of_fields(self, asked));
    put_i64(&asked->answer, now_nanoseconds());
    return WICK_OK;
}

wick_status serve_start_profile(session *self, request *asked) {
    const unsigned activities = get_below(&asked->in, (WICK_PROFILE_CPU | WICK_PROFILE_CUDA) + 1);
    TRY(end_of_fields(self, asked));
    return self->profile ? expel(self, "a profile is running")
                         : wick_profile_start(activities, &self->profile);
}

static wick_status send_profile(session *self, request *asked, wick_profile *profile) {
    TRY(wick_profile_stop(profile));
    for (size_t i = 0; i < profile->event_count;) {
        text *out = channel_begin_reply(self->line, MESSAGE_EVENTS, asked->header.sequence);
        for (const size_t end = i + EVENTS_A_FRAME; i < end && i < profile->event_count; i++) {
            const event *each = &profile->events[i];
            if (event_is_shown(each)) put_event(out, each, profile->tracks[each->track].name);
        }
        TRY(channel_end(self->line, NULL, 0, NULL));
    }
    for (size_t i = 0; i < profile->warning_count; i++) {
        self->host.warn(self->host.context, profile->warnings[i]);
        put_string(&asked->answer, profile->warnings[i]);
    }
    return WICK_OK;
}

wick_status serve_stop_profile(session *self, request *asked) {
    TRY(end_of_fields(self, asked));
    if (!self->profile) return FAIL(WICK_INVALID, "its profile never started");
    const wick_status status = send_profile(self, asked, self->profile);
    wick_profile_destroy(self->profile);
    self->profile = NULL;
    return status;
}
