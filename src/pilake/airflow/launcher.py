"""The module that a workspace's docker/Dockerfile runs as the master's Airflow."""

from pilake.airflow.master.launcher import main

if __name__ == "__main__":
    main()
