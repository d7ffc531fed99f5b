// The run-time data of a launch, as 64-bit words. Generated kernels begin with this text too.
#pragma once

// A launch is these words, then its sections' common scalars, then its table. The table is a record
// for each task, then a directory of 32-bit task numbers: where to start looking for a chunk.
enum {
    LAUNCH_TABLE,     // The table's address, or 0 if it follows here.
    LAUNCH_DIRECTORY, // Where the directory starts in the table.
    LAUNCH_SHIFT,     // An entry of it covers 2^shift chunks.
    LAUNCH_HEADER_WORDS,
};

// A record starts with these. program_record says what follows.
enum {
    RECORD_FIRST_CHUNK, // The task's chunks among those of the launch.
    RECORD_END_CHUNK,
    RECORD_SECTION,
    RECORD_FLAGS,       // Their meaning is up to the device.
    RECORD_OUTER_COUNT, // The points on each side.
    RECORD_INNER_COUNT,
    RECORD_OUTER_STEP,  // The outer points to a chunk.
    RECORD_PART_LENGTH, // A long reduction is split into parts of this many inner points.
    RECORD_PARTS,
    RECORD_TICKETS,  // A counter for each row: the part that finishes last combines them all.
    RECORD_PARTIALS, // By accumulator, then part, then row.
    RECORD_HEADER_WORDS,
};

// Each total of a task has these words.
enum {
    TOTAL_RESULT,
    TOTAL_TICKET,
    TOTAL_PARTIALS,
    TOTAL_FIRST_PART,
    TOTAL_PARTS,
    TOTAL_FAULT_WORD, // If not 0, an address on the host to which a GPU reports a failed check.
    TOTAL_WORDS,
};
