"""Jobs as tasks on AWS ECS."""
