// Package integration holds the end-to-end tests: the real binary against real servers.
//
// Its subpackages are the harness, which the demo and the benchmark use too.
// None of them imports pcsm's own code.
//
//	programs  finds or installs mongod and the Pushgateway
//	process   runs children that cannot outlive their parent
//	cluster   starts throwaway MongoDB deployments on loopback
//	proxy     delays, hangs and cuts connections to a server
//	gateway   starts and scrapes a Pushgateway
//	invoke    builds and runs pcsm
//	workload  loads data and keeps writing
//	compare   decides whether a target is an exact copy
//
// The environment can change what is tested:
//
//	PCSM_TEST_MONGOD          a mongod to use, with mongos beside it
//	PCSM_TEST_SOURCE_VERSION  conda-forge's MongoDB version for sources, such as 6.0
//	PCSM_TEST_TARGET_VERSION  the same for targets; by default the source's
//	PCSM_TEST_BINARY          a pcsm to run, in place of one built from this checkout
//	PCSM_TEST_SEED            the seed of a run to repeat
package integration
