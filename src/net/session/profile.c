// The worker's end of a client's profile. The process has no other client, so all of its events are
// this one's.
#include "net/session/session.h"
#include "support/base/clock.h"
#include "support/profile/recording.h"

enum { EVENTS_A_FRAME = 4096 };

wick_status serve_read_clock(request *asked) {
    TRY(end_of_fields(asked));
    put_i64(&asked->answer, now_nanoseconds());
    return WICK_OK;
}

wick_status serve_start_profile(session *self, request *asked) {
    const unsigned activities = get_below(&asked->in, (WICK_PROFILE_CPU | WICK_PROFILE_CUDA) + 1);
    TRY(end_of_fields(asked));
    return self->profile ? expel(self, "a profile is running")
                         : wick_profile_start(activities, &self->profile);
}

// client_profile.c reads these.
static void put_event(text *out, const event *each, const char *track_name) {
    PUT_EACH(uint8_t, out, each->kind, each->is_outermost);
    put_u32(out, each->call);
    PUT_EACH(int64_t, out, each->start, each->end);
    put_f64(out, each->bytes);
    put_string(out, each->name);
    put_string(out, each->kernel ? each->kernel : "");
    put_string(out, each->error ? each->error : "");
    put_string(out, track_name);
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
        self->options->log("%.79s: warning: %s", self->record->peer.text, profile->warnings[i]);
        put_string(&asked->answer, profile->warnings[i]);
    }
    return WICK_OK;
}

wick_status serve_stop_profile(session *self, request *asked) {
    TRY(end_of_fields(asked));
    if (!self->profile) return FAIL(WICK_INVALID, "its profile never started");
    const wick_status status = send_profile(self, asked, self->profile);
    wick_profile_destroy(self->profile);
    self->profile = NULL;
    return status;
}
