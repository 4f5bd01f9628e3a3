qfuse_component(engine USES qfuse_check qfuse_cpu qfuse_cuda qfuse_images qfuse_onnx qfuse_passes
                            qfuse_plan)
qfuse_engine_schema(qfuse_engine)
