// The remote device: a worker's CPU or GPU, over a connection of its own.
#pragma once

#include "net/wire/channel.h"
#include "net/wire/sockets.h"

// `name` is wick://HOST:PORT[/DEVICE].
wick_status remote_open(const char *name, wick_device **out_device);
// Ends the connection now, though functions or results may still hold the device.
void remote_disconnect(wick_device *device);
// For messages that belong to a layer above this one. NULL if the device is not remote.
channel *remote_channel(const wick_device *device);
