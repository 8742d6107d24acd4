source ../helpers.sh
# Its version is older than its publish table, as in a project that has just adopted wheelkiln.
git add deepray
git -c user.name=ci -c user.email=ci@example.invalid commit --quiet -m "before wheelkiln"
change

change tools/docker/base_container.Dockerfile
expect "image=2 image?=2 test=2 wheel=2"
change deepray/version.py
expect "image=2 image?=2 test=2 wheel=2"
echo '__version__ = "1.1"' > deepray/version.py
change tools/docker/dev_container.Dockerfile
expect "image=4 publish=1 test=2 wheel=2"
mentions "deepray-dev:latest-gpu-py3.10-tf2.15.1-cu12.2.2-ubuntu22.04"
