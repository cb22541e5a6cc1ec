"""What a posterior says about new inputs."""
