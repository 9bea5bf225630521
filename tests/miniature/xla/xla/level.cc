// The archive has 1, and JAX's own patch makes it 2.
extern "C" int xla_level() {
  return 1;
}
