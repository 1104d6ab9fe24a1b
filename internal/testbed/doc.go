// Package testbed runs real MySQL, MariaDB, Redis and stockgate processes for
// the tests, the demo and the benchmarks.
//
// Every process listens on loopback and lives in a throwaway folder that Stop
// removes. On Linux it also dies with the process that started it.
//
// A test package that needs servers declares
//
//	func TestMain(m *testing.M) { testbed.Main(m) }
//
// and then calls Each, Databases or SharedRedis. Those servers are shared with
// other tests, so a test keeps to its own Schema and leaves global settings
// alone. One that must crash or reconfigure a server starts its own with
// StartDatabase or RedisFor.
package testbed
