"""A caption for each kind of plot, in the page's order. A plot's file name starts with its kind."""

CAPTIONS = {
    "bandwidth": "Useful bytes a second for each kernel at its best tuning. The floor moves the "
    "same bytes and computes nothing, so the gap to it is what is left to gain.",
    "throughput": "Useful arithmetic a second for each kernel at its best tuning, at the shapes "
    "that arithmetic limits.",
    "roofline": "Arithmetic rate against arithmetic for each byte. No kernel can lie above the "
    "roofs: left of the ridge memory is the limit, and right of it arithmetic.",
    "breakdown": "The time of each launch of a call, beside the time that its useful bytes need.",
    "gain": "The speed-up from choosing each GEMM's algorithm, over the library's default.",
    "ladder": "Each variant's best time, with the best peer and the floor.",
    "cards": "Our best kernel on each card, serial and on plain weights. The times are from "
    "separate runs.",
    "spread": "The samples of the fastest kernels. Where curves overlap, neither is always ahead.",
    "search": "The time of each trial of a guided search, and the best so far. A line that still "
    "falls at its end asks for more trials.",
    "heat": "Time over the two tunables that matter most. Light is fast.",
    "time": "Time against one tunable. Each point is the best over all other tunables.",
}
