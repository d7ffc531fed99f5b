// OpenSSL, set to TLS 1.3 with a pre-shared key and nothing else.
#pragma once

#include "net/wire/secret.h"

#include <openssl/types.h>
#include <stdbool.h>

typedef enum tls_role { TLS_CLIENT, TLS_WORKER } tls_role;

// It holds the secret. SSL_CTX_free releases it.
wick_status tls_create(const secret *shared, tls_role role, SSL_CTX **out);

// Whether the step that has just failed was a worker's refusal of this end's secret.
bool tls_met_another_secret(void);
// The error for a step of OpenSSL's that has just failed, or one that proved no secret.
wick_status tls_failure(const SSL *link);
