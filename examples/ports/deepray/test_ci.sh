source ../helpers.sh
change

change tools/docker/base_container.Dockerfile
expect "image=2 image?=2 test=2 wheel=2"
change deepray/version.py
expect "image=2 image?=2 test=2 wheel=2"
echo '__version__ = "1.1"' > deepray/version.py
change tools/docker/dev_container.Dockerfile
expect "image=4 publish=1 test=2 wheel=2"
mentions "deepray-dev:latest-gpu-py3.10-tf2.15.1-cu12.2.2-ubuntu22.04"
