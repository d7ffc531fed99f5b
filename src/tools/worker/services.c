#include "tools/worker/services.h"

#include "forward/host/host.h"
#include "runtime/service/service.h"

const service *const *worker_services(bool serves_guests) {
    static const service *const all[] = {&graph_service, &guest_service, NULL};
    static const service *const without_guests[] = {&graph_service, NULL};
    return serves_guests ? all : without_guests;
}
