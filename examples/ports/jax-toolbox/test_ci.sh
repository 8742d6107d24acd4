source ../helpers.sh
change

change rosetta/Dockerfile
expect "image=2 image?=3"
expect "image=4 image?=1 test=2" --set ref-te=v1.0
echo '{"schedule": "30 9 * * *"}' > .git/event.json
GITHUB_EVENT_NAME=schedule GITHUB_EVENT_PATH=.git/event.json expect "image=5 test=3"
mentions "team/rosetta-t5x:latest"
