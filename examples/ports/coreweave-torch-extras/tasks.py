from wheelkiln.tasks import *
