from kernel_tests.conftest import bench, only_stand_ins  # noqa: F401
