#pragma once

// If `wick exec` has several workers and this process is one of torchrun's, gives it its worker.
// It must come before the program has read its environment.
void place_rank(void);
