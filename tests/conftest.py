from porttui.toolchain import configure_environment

configure_environment()
