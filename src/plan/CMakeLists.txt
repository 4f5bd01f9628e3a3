qfuse_component(plan USES qfuse_core)
