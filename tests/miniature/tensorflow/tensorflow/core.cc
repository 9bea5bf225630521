extern "C" int with_xla() {
  return WITH_XLA;
}
