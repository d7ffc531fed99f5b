"""What wick.fuse and the back end both know of ATen. It imports PyTorch, but never Dynamo.

differentiable  The decompositions, with other pieces where wick.fuse needs them
decompositions  The operators that are said in simpler ones
corrections     How traced results differ from eager's in dtype and layout
miniatures      Eager's own kernels, tried on tiny tensors
calls           The arguments and the tensors of a call
"""
