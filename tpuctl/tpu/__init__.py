"""TPU7x hardware and the workloads that ask for it, as pure logic."""
