qfuse_component(check USES qfuse_plan)
